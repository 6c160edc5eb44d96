name: concierge
llm: {base_url: "${MODEL_URL}", model: test, retries: 0}
agents:
  - {name: porter, system_prompt: Answer briefly.}
memory_service: {compression_threshold: 2}
