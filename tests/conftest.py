from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=120, deadline=None, derandomize=True, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
