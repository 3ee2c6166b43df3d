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
