# What Python's library and its common frameworks do. The keys are the fields of `Entry` in library.py.
format_version: 1
python:
  "*check* *valid* *verify* *ensure* *assert*": {checks: 0..}
  "*escape* *quote* *sanit* *clean* *safe* *secure*": {passes: 0.., sanitises: all}
  sys.exit exit abort flask.abort: {exits: true}

  input raw_input: {input: result}
  sys.argv request.args request.form request.values request.json request.data request.cookies request.headers: {input: value}
  request.GET request.POST request.body: {input: value}
  "@route": {input: parameter}

  int float: {number: 0}
  len: {length: 0}
  str: {passes: 0}
  .get .strip .lower .upper .decode .encode .split: {passes: self}
  .format .join: {joins: self 0.. *}
  os.path.join: {passes: 0..}
  os.path.basename: {passes: 0, sanitises: path}

  os.system os.popen subprocess.getoutput: {command: 0}
  subprocess.run subprocess.call subprocess.Popen subprocess.check_call subprocess.check_output: {command: 0 args, only_with: shell}
  .execute .executemany .executescript: {query: 0}
  open send_file flask.send_file: {path: 0}
  eval exec: {code: 0}
  pickle.loads pickle.load marshal.loads: {deserialiser: 0}
  yaml.load: {deserialiser: 0, unless: SafeLoader CSafeLoader}
