# A router passes each request to one of three specialists. With no `llm`, all run on the embedded model.
name: studio

tools:
  style_guide: {function: tools.py:style_guide, read_only: true}
  coding_conventions: {function: tools.py:coding_conventions, read_only: true}
  save_markdown: {function: tools.py:save_markdown}

agents:
  - name: router
    system_prompt: Pass each request to the right specialist.
    handoffs: [brainstormer, editor, programmer]
    llm: {function_call: required}  # it never answers by itself

  - name: brainstormer
    folder: agents/brainstormer
    role: Comes up with new ideas, names, themes and options
    tools: [save_markdown]
    examples:
      - Brainstorm ways to liven up our meetings
      - Suggest some names for a new product
      - What could we do to attract more visitors?
      - I need ideas for a story

  - name: editor
    folder: agents/editor
    role: Improves existing text for grammar, spelling, clarity, length and tone
    tools: [style_guide, save_markdown]
    examples:
      - Proofread my essay and correct the mistakes
      - Rewrite this message so that it sounds friendlier
      - Cut this text down to half its length
      - Does this sentence read well?

  - name: programmer
    folder: agents/programmer
    role: Writes, explains and debugs code, scripts and database queries
    tools: [coding_conventions, save_markdown]
    examples:
      - Implement a stack class in Java
      - My program crashes with an exception
      - How do I read a file in Python?
      - Refactor this function and add tests
