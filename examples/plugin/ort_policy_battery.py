"""An example plugin: a probe that tells whether a laptop is on battery, and a provider that spares it."""

from policy_engine.plugin import Context, Fact, Host, Probe, Provider, Settings, hookimpl

SUPPLIES = "/sys/class/power_supply"


def read_power(host: Host) -> dict[str, bool]:
    states = [host.read(f"{SUPPLIES}/{name}/status") for name in host.listdir(SUPPLIES)]
    known = [state.strip() for state in states if state]
    return {"power.on_battery": "Discharging" in known} if known else {}


def sleep_when_idle(context: Context) -> Settings:
    return Settings(config={"session.intra_op.allow_spinning": "0"})


def try_one_thread(context: Context) -> list[list[Settings]]:
    return [[Settings(session={"intra_op_num_threads": 1})]] if context.threads > 1 else []


@hookimpl
def ort_policy_probes() -> list[Probe]:
    # Unplugging changes which rule matches, and not how fast anything is, so it is not keyed.
    fact = Fact("power.on_battery", "bool", "whether a battery is discharging", keyed=False)
    return [Probe(name="power", facts=[fact], read=read_power)]


@hookimpl
def ort_policy_providers() -> list[Provider]:
    return [
        Provider(
            name="frugal",
            ort_name="CPUExecutionProvider",  # so that the example runs anywhere
            on_cpu=True,
            defaults=sleep_when_idle,
            variants=try_one_thread,
        )
    ]
