name: inbox
llm: {temperature: 0, max_tokens: 90}

tools:
  policy: {function: shop.py:policy, read_only: true}
  proofread: {function: shop.py:proofread, read_only: true}

agents:
  - name: sorter
    system_prompt: >-
      Sort a message to a bicycle shop. Topics: delivery (shipping, when an order arrives), returns
      (sending back, refunds), repairs (something is broken), other (anything else).
    output_schema:
      type: object
      properties: {topic: {enum: [delivery, returns, repairs, other]}}
      required: [topic]
  - name: writer
    system_prompt: >-
      You answer email to a bicycle shop. In two friendly sentences, tell the customer what the policy says
      and what they should do next. Promise nothing that the policy does not.

workflow:
  - {name: sorted, agent: sorter}
  - if: sorted.topic == "other"
    then:
      - output: {topic: other, reply: null}   # No policy covers it, so it is left for a person.
  - {name: rule, tool: policy, arguments: {topic: "{{ sorted.topic }}"}}
  - name: writing
    repeat:
      - name: draft
        agent: writer
        input: |
          Policy: {{ rule }}
          Customer: {{ input }}
          {{ review.advice if review }}
      - {name: review, tool: proofread, arguments: {reply: "{{ draft }}", rule: "{{ rule }}"}}
    until: review.passed
    at_most: 3
  - output: {topic: "{{ sorted.topic }}", reply: "{{ draft | trim }}"}
