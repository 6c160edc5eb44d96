# The frozen journals were written with this folder, so none of its files may change.
name: shop
# As a key, the address is a secret, and so its port is no part of what identifies a trial.
llm: {base_url: "${MODEL_URL}", api_key: "${MODEL_URL}", model: test, retries: 0}
tools:
  pay: {function: tools.py:pay, approval: true}
agents:
  - {name: router, handoffs: [clerk]}
  - {name: clerk, role: Takes payments, tools: [pay]}
