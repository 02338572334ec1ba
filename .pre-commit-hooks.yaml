# pre-commit can install only the top of a repository, which is the full fedvul. docs/scanning.md has a hook that
# installs the small fedvul-scan.
- id: fedvul
  name: fedvul scan
  description: Fails on the flaws that a commit brings, in every language that fedvul reads.
  entry: fedvul scan --diff HEAD --fail-on any
  args: [--fail-on, flaw]  # Your own args replace these, so a --model alone fails on its findings too.
  language: python
  verbose: true  # A commit that passes still says what was not examined.
  require_serial: true  # One process loads the model once, and uses every core itself.
