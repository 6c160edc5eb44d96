name: research
llm:
  temperature: 0
  max_tokens: 200
tools:
  search_articles: {function: articles.py:search_articles, read_only: true}
tool_registry: tools_registry
discovery:
  matches: 2  # The embedded model is small: show it little.
agents:
  - name: researcher
    system_prompt: You research questions with your tools. Answer briefly, from their results only.
    tools: [search_articles]
    discover: true
limits:
  steps: 8
