import ort_policy_battery

from policy_engine.testing import FakeHost, check_plugin, read_facts


def test_the_declarations_are_sound():
    check_plugin(ort_policy_battery)


def test_a_discharging_battery_is_seen():
    host = FakeHost({"/sys/class/power_supply/BAT0/status": "Discharging\n"})
    assert read_facts(ort_policy_battery, host) == {"power.on_battery": True}
