"""A seeded slice of the operator sweep, on each target. `--thorough` adds every entry in float32."""

import pytest
from consumers import REAL
from operator_sweep import TARGETS, check_jobs, seeded_slice

PARTS = 4


@pytest.mark.parametrize("part", range(PARTS))
def test_opinfo_entries_match_eager(part, thorough, expect_refusals):
    check_jobs(seeded_slice(32, thorough=thorough)[part::PARTS], TARGETS, expect_refusals)


@pytest.mark.parametrize("consumer", REAL, ids=lambda consumer: consumer.name)
def test_opinfo_entries_match_eager_on_the_real_consumer(consumer, expect_refusals):
    check_jobs([job._replace(dtype="float32") for job in seeded_slice(10, seed=1)], [consumer], expect_refusals)
