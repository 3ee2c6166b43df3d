"""A short run of each trial of the fuzzer. `python -m tests.support.fuzz` is the long one."""

import pytest

import primscript
from tests.support.programs import random_pipeline
from tests.support.schedules import random_schedule
from tests.support.trials import TRIALS, run_trial

COUNTS = {
    "text": 60,
    "llvm": 6,
    "bounds": 3,
    "lanes": 4,
    "races": 3,
    "schedule-llvm": 8,
    "vulkan": 1,
    "bound-opencl": 1,
    "threads-opencl": 4,
}


@pytest.mark.parametrize("name", TRIALS)
def test_trial(name):
    kind = name.rpartition("-")[2]
    if kind in ("opencl", "vulkan") and not primscript.device(kind).exist:
        pytest.skip(f"there is no {kind} device")
    for seed in range(COUNTS.get(name, 2)):
        run_trial(name, seed)


@pytest.mark.parametrize("seed", [3128, 3172])
def test_fusing_keeps_the_init_of_an_empty_reduction(seed):
    run_trial("schedule-llvm", seed)


def test_most_random_schedule_steps_are_accepted():
    accepted = [random_schedule(random_pipeline(seed).func, seed, 8)[1] for seed in range(10)]
    assert sum(accepted) > 0.5 * 8 * len(accepted)


def test_a_wrong_result_is_noticed():
    case = random_pipeline(0)
    with pytest.raises(AssertionError, match="differs"):
        case.check(lambda *arrays: None)
