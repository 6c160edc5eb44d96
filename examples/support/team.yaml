name: support
llm: {temperature: 0, max_tokens: 200}
deps: shop.py:account_of
documents:
  help: {path: help/, passages: 2, description: "The shop's rules on returns, shipping and warranty."}
tools:
  look_up_order: {function: shop.py:look_up_order, read_only: true}
  refund: {function: shop.py:refund, approval: "amount > 100"}
agents:
  - name: clerk
    system_prompt: >-
      You are the support clerk of a tea shop. Answer questions from the help pages, and say so if they
      do not tell. Refund an order only when the customer asks for it. Be brief.
    tools: [help, look_up_order, refund]
limits:
  steps: 8
  waiting_seconds: 86400
  per_user: {runs_per_minute: 20, cost_per_day: 2.00}
