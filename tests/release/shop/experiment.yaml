team: team.yaml
variants:
  baseline: {}
  cold: {llm: {temperature: 0}}
cases: cases.csv
score: [contains]
