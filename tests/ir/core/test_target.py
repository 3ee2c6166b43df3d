import pytest

import primscript
from primscript.target import Target


def test_the_current_target_is_that_of_the_innermost_with():
    with Target("cuda"):
        with Target("c"):
            assert Target.current().kind == "c"
        assert Target.current().kind == "cuda"
    assert Target.current() is None
    with pytest.raises(primscript.Error, match="needs a target"):
        Target.current(allow_none=False)


def test_a_vendors_tag_names_its_kind():
    assert Target("nvidia/geforce-rtx-3090").kind == "cuda"


def test_a_misspelt_option_is_refused_and_one_of_tvms_is_kept():
    with pytest.raises(primscript.Error, match="did you mean `mcpu`"):
        Target("llvm -mcpuu=skylake")
    assert Target("llvm -num-cores=4 -mabi=lp64d -keys=cpu").attrs["num-cores"] == 4
