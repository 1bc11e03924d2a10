"""In the place of your service: opens the model, and says how it runs on this host."""

from policy_engine import create_session

session = create_session("model.onnx")
print(session.decision.explain())
