from policy_engine.cache.traffic_stats import TrafficStats

EARLIER = TrafficStats("m", "id", 50, 0, {"3": [50, -9.0]})
LATER = TrafficStats("m", "id", 20, 0, {"3": [20, -4.0]})


def test_since_gives_what_was_added():
    assert EARLIER.plus(LATER).since(EARLIER) == LATER


def test_a_cleared_cache_gives_no_negative_traffic():
    assert LATER.since(EARLIER) == LATER
