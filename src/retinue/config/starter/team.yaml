# yaml-language-server: $schema=team.schema.json
name: starter

# Without `llm`, the team runs on the embedded model. To use a server instead:
# llm:
#   base_url: http://localhost:1234/v1
#   model: google/gemma-3n-e4b
#   api_key: ${OPENAI_API_KEY:-not-needed}

tools:
  add: {function: tools.py:add, read_only: true}
  find_customer: {function: tools.py:find_customer, read_only: true}
  list_repairs: {function: tools.py:list_repairs, read_only: true}
  send_message: {function: tools.py:send_message}  # add `approval: true` to be asked first

agents:
  - name: router
    system_prompt: Pass each request to the right specialist.
    handoffs: [clerk, writer]

  - name: clerk
    role: Looks up customers and their repairs, sends them messages and adds up numbers
    examples: ["Is Ben Okafor's bike ready?", "Tell Ada that we close at five", "What is 120 plus 45?"]
    system_prompt: You work at the counter of a bicycle repair shop.
    tools: [add, find_customer, list_repairs, send_message]

  - name: writer
    role: Writes and rewrites short texts
    examples: ["Write a two-line poem about rain", "Make this note more polite"]
    system_prompt: You write for a bicycle repair shop, briefly and clearly. Invent no prices or discounts.
