# What Python's library and its common frameworks do. The keys are the fields of `Entry` in library.py.
format_version: 1
python:
  # A project's own functions, by their names. A later pattern is tried first.
  "get* find* load* fetch* lookup*": {part: name}
  "is* *allowed* *safe* *match* has_*": {tests: self 0.. *}
  "*check* *valid* *verify* ensure* *assert* require*": {tests: self 0.. *, checks: 0.. *}
  "is_valid* is_safe* is_allowed*": {tests: self 0.. *, safe_if: true}
  "*escape* *quote* *saniti* clean* secure* make_safe* slugify": {passes: 0.., sanitises: all}
  "*escape*html* *html*escape* *saniti*html* clean*html*": {passes: 0.., sanitises: page}
  "*shell*quote* *quote*shell* *shell*escape* *escape*shell*": {passes: 0.., sanitises: command}
  "*sql*escape* *escape*sql* *saniti*sql*": {passes: 0.., sanitises: query}
  "*unescape* *unquote*": {passes: 0}
  "*exist* *empty* *error *exception log log_* *debug* assertequal* assertin*": {}
  "run*cmd* run*command* exec*cmd* exec*command* run*shell* shell*exec*": {command: 0, only_if: built}
  sys.exit exit quit abort flask.abort werkzeug.exceptions.abort os._exit parser.error: {exits: true}
  print .info .warning .warn .error .critical .exception .echo .isfile .isdir .is_file .is_dir .islink hasattr bool: {}
  callable type .count .has_key .isupper .islower .isspace .isascii .access .is_json .is_authenticated: {}

  # Input.
  request.args request.form request.values request.json request.GET request.POST req.GET req.POST: &fields
    {input: value result, marks: object}
  request.query request.query_params request.path_params request.match_info request.params request.forms: *fields
  request.cookies request.COOKIES request.headers request.META request.files request.FILES request.data: *fields
  request.get_json request.post request.arguments request.view_args request.matchdict request.rel_url.query: *fields
  req.params req.media cgi.FieldStorage FieldStorage: *fields
  request.body request.get_data request.text request.read request.query_string request.stream: {input: value result}
  request.path request.path_info request.full_path request.get_full_path request.url request.uri request.referrer:
    {input: value result, marks: own-address}
  .get_argument .get_arguments .get_query_argument .get_body_argument self.get_cookie req.get_param: {input: result}
  .recv .recvfrom rfile.read rfile.readline .receive_text: {input: result}
  input raw_input stdin.read stdin.readline stdin.readlines pyperclip.paste: {input: result, marks: local}
  sys.argv sys.stdin: {input: value, marks: local}
  .parse_args: {input: result, marks: local option}
  os.environ environ os.getenv getenv: {input: value result, marks: local environment}
  tarfile.open tarfile.TarFile TarFile .namelist .getnames .getmembers .infolist: {input: result, marks: archive parsed}
  .fetchone .fetchall .fetchmany: {input: result, marks: stored}
  .cleaned_data session flask.session request.session: {input: value, marks: stored object}
  "@route": {input: named, page: result}
  "@get @post @put @patch @delete @websocket @api_route":
    {input: parameter, only_with: /, unless: Depends Security Request request Response Session BackgroundTasks WebSocket}
  "@Handler.get @Handler.post @Handler.put @Handler.delete": {input: parameter, unless: request req}

  # Texts and collections.
  int float uuid.UUID UUID decimal.Decimal Decimal: {number: 0, checks: 0}
  .ip_address .ip_network .IPv4Address .inet_aton .strptime .fromisoformat ip_address: {checks: 0}
  dict: {lists: 0 *}
  enumerate: {lists: 0 numbered}
  map: {passes: 1, only_with: str}
  next csv.reader csv.DictReader: {passes: 0}
  zip: {passes: 0..}
  json.dumps: {passes: 0, sanitises: page redirect request path command code deserialiser}
  abs round: {passes: 0}
  len .now .utcnow .today .time .strftime .isoformat .uuid1 .uuid4 .hexdigest .token_hex .token_urlsafe .randint: {}
  str bytes unicode repr list tuple set sorted reversed iter vars copy.copy copy.deepcopy any all: {passes: 0}
  .dedent force_str force_text smart_str .b64decode .urlsafe_b64decode .unhexlify .decompress .decrypt .BytesIO .StringIO: {passes: 0}
  .strip .lstrip .rstrip .lower .upper .title .capitalize .casefold .decode .encode .copy .to_dict .dict: {passes: self}
  .read .readline .readlines .values .items .keys .removeprefix .removesuffix .as_posix .model_dump: {passes: self}
  .split .rsplit .splitlines .partition .rpartition: {passes: self, marks: split}
  shlex.split os.path.splitext os.path.dirname: {passes: 0, marks: split}
  json.loads json.load .json_decode .parse_qs parse_qs ast.literal_eval: {passes: 0, marks: object}
  urlparse .urlparse .urlsplit urlsplit: {passes: 0, marks: parsed}
  .get .getlist .getall .getone .getvalue .getfirst .pop: {part: 0}
  .format .format_map .substitute .safe_substitute: {fills: self}
  .join: {joins: self 0 list}
  .append .add .extend .update: {stores: 0.. *}
  .insert: {stores: 1}
  .write: {appends: 0}
  .replace: {passes: self, removes: 0}
  re.sub: {passes: 2, removes: 0}
  os.path.join path.join posixpath.join Path pathlib.Path PurePath pathlib.PurePath: {joins: 0.. path, gives: Path}
  .joinpath: {joins: self 0.. path, gives: Path}
  path.abspath path.realpath path.normpath abspath realpath normpath: {passes: 0, marks: resolved}
  .resolve: {passes: self, marks: resolved, gives: Path}
  path.expanduser os.fspath: {passes: 0}
  Path.name Path.stem Path.suffix: {sanitises: path}

  # Tests and sanitisers.
  isinstance: {tests: 0, only_with: int float bool UUID Decimal, safe_if: true}
  .isalnum .isalpha .isdigit .isdecimal .isnumeric .isidentifier: {tests: self, safe_if: true}
  re.match re.search re.findall: {tests: 1}
  re.fullmatch: {tests: 1, safe_if: true}
  .match .search .fullmatch: {tests: 0}
  .find .index: {searches: 0}
  .startswith: {tests: self, against: path redirect request, marks: prefix}
  .endswith: {tests: self, against: redirect request}
  .is_relative_to: {tests: self, against: path, safe_if: true}
  .relative_to: {checks: self}
  .commonpath .commonprefix path.relpath .samefile: {tests: 0.., against: path}
  .isabs .is_absolute: {}
  .url_has_allowed_host_and_scheme url_has_allowed_host_and_scheme is_safe_url .is_safe_url:
    {tests: 0 url, against: redirect request, safe_if: true}
  path.basename basename secure_filename .secure_filename .get_valid_filename: {passes: 0, sanitises: path}
  safe_join .safe_join: {passes: 0.., sanitises: path}
  shlex.quote pipes.quote shlex.join: {passes: 0, sanitises: command}
  html.escape cgi.escape markupsafe.escape flask.escape Markup.escape saxutils.escape .xhtml_escape bleach.clean:
    {passes: 0, sanitises: page}
  .conditional_escape .strip_tags nh3.clean: {like: html.escape}
  parse.quote parse.quote_plus urllib.quote urllib.quote_plus parse.urlencode: {passes: 0, sanitises: page redirect request query command}
  format_html .format_html url_for .url_for reverse .reverse render_template .render_template jsonify .jsonify .mogrify: {}

  # Operations.
  os.system os.popen os.popen2 os.popen3 os.popen4 .getoutput .getstatusoutput .create_subprocess_shell .exec_command: {command: 0 cmd command}
  subprocess.run subprocess.call subprocess.Popen subprocess.check_call subprocess.check_output Popen check_output check_call:
    {command: 0 args, only_with: shell}
  .Popen .check_output .check_call: {like: subprocess.run}
  os.execl os.execlp os.execv os.execvp .create_subprocess_exec: {command: 0.., only_with: shell}
  .execute .executemany .executescript .query .fetch .fetchrow .fetchval: {query: 0 sql query, only_if: in-sql}
  cursor.execute cur.execute conn.execute connection.execute db.execute connect.execute: {query: 0}
  cursor.executemany cursor.executescript objects.raw .RawSQL RawSQL .exec_driver_sql .read_sql .read_sql_query: {query: 0}
  sqlalchemy.text sql.text db.text: {query: 0}
  text: {query: 0, only_if: in-sql}
  open io.open codecs.open os.open os.remove os.unlink os.rmdir os.listdir os.mkdir os.makedirs os.chmod shutil.rmtree:
    {path: 0 file}
  aiofiles.open: {like: open}
  os.rename os.replace shutil.copy shutil.copy2 shutil.copyfile shutil.copytree shutil.move: {path: 0 1}
  send_file .send_file FileResponse .FileResponse .serve_file: {path: 0 path, marks: served}
  send_from_directory .send_from_directory: {path: 0 directory}
  .save: {path: 0, only_if: built}
  .read_text .read_bytes .write_text .write_bytes .unlink Path.open .iterdir: {path: self}
  .extractall: {path: self, only_if: archive, unless: filter members}
  eval exec builtins.eval builtins.exec execfile: {code: 0}
  compile: {passes: 0}
  render_template_string .render_template_string jinja2.Template .from_string: {code: 0 source, marks: template}
  pickle.loads pickle.load cPickle.loads cPickle.load marshal.loads marshal.load dill.loads dill.load jsonpickle.decode:
    {deserialiser: 0}
  cloudpickle.loads pickle.Unpickler joblib.load .read_pickle: {deserialiser: 0}
  yaml.load yaml.load_all yaml.unsafe_load yaml.unsafe_load_all: {deserialiser: 0 stream, marks: document, unless: "safe* csafe* *[!n]safeloader* baseloader cbaseloader"}
  return: {page: result, only_if: in-markup}
  HttpResponse .HttpResponse HttpResponseBadRequest .HttpResponseBadRequest HttpResponseNotFound .HttpResponseNotFound:
    {page: 0 content, content_type: 1 content_type}
  make_response .make_response flask.Response HTMLResponse .HTMLResponse: {page: 0 content, content_type: mimetype content_type}
  Response .Response: {page: 0 text body content, only_if: in-markup, content_type: mimetype content_type media_type}
  mark_safe .mark_safe Markup .Markup: {page: 0, marks: trusted}
  self.write self.finish response.write: {page: 0}
  wfile.write: {page: 0, only_if: in-markup}
  .set_header .send_header: {content_type: 1, redirect: 1, only_with: Location}
  headers.Location response.Location: {redirect: assigned}
  redirect .redirect HttpResponseRedirect .HttpResponseRedirect RedirectResponse .RedirectResponse .HTTPFound .HTTPSeeOther:
    {redirect: 0 url location}
  requests.get requests.post requests.put requests.delete requests.head httpx.get httpx.post urlopen .urlopen .urlretrieve:
    {request: 0 url}
  request.Request: {passes: 0 url}
