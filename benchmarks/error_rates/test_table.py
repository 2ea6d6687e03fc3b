"""The error-rate study's targets."""

from benchmarks.error_rates.table import Row, misses


def test_each_target_of_the_study_can_be_missed():
    good = Row("trained", "a set", 50, 400, 0.3, passed=0.06, failed=0.0, covered=0.96, holding=1, width=2, power=[0.6])
    assert not misses([good])
    for change in ({"passed": 0.1}, {"failed": 0.1}, {"covered": 0.94}, {"holding": 0.9}, {"power": [0.5]}):
        assert len(misses([good._replace(**change)])) == 1
