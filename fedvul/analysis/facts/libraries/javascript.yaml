# What browsers, Node, Express, Koa and NestJS do. The keys are the fields of `Entry` in library.py.
format_version: 1
javascript:
  # A project's own functions, by their names. A later pattern is tried first.
  "get* find* load*": {part: name}
  "is* *allowed* *safe* *match*": {tests: self 0..}
  "*check* *valid* *verify* ensure* assert*": {tests: self 0.., checks: 0..}
  "isValid* isSafe* isAllowed*": {tests: self 0.., safe_if: true}
  "*escape* *quote* *saniti* clean* esc slugify": {passes: 0.., sanitises: all}
  "*escape*html* *html*escape* *encode*html* *html*encode* *saniti*html*": {passes: 0.., sanitises: page}
  "*shell*quote* *quote*shell* *shell*escape* *escape*shell*": {passes: 0.., sanitises: command}
  "*sql*escape* *escape*sql*": {passes: 0.., sanitises: query}
  "*unescape*": {passes: 0}
  "*exist* *empty *error *exception *isString *isArray *isObject *isFunction *isUndefined *isNil *isNull": {}
  "exec*async exec*promise* *promise*exec asyncexec exec*cmd* exec*command* run*cmd* run*command*": {command: 0, only_if: built}
  process.exit ctx.throw: {exits: true}
  assert assert.ok ctx.assert: {asserts: 0}
  require import: {imports: 0}
  promisify .promisify __importDefault __importStar _interopRequireDefault: {wraps: 0}
  .log .info .warn .debug debug .isFile .isDirectory .isAbsolute Boolean .toBe .toEqual .equal .strictEqual expect it: {}
  .length .size: {length: self}

  # Input.
  req.query req.body req.params req.headers req.cookies req.files req.file req.payload: &fields {input: value, marks: object}
  request.query request.body request.params request.headers request.cookies request.payload request.files: *fields
  Request.query Request.body Request.params Request.headers Request.cookies ctx.query ctx.params ctx.headers: *fields
  event.queryStringParameters event.pathParameters nextUrl.searchParams: *fields
  req.url req.originalUrl req.path request.url Request.url ctx.url ctx.path IncomingMessage.url: {input: value, marks: own-address}
  req.param req.get req.header ctx.get: {input: result}
  req.json request.json Request.json request.formData: {input: result, marks: object}
  req.on request.on socket.on ws.on: {input: callback, calls: 1}
  window.addEventListener addEventListener: {input: callback, calls: 1, marks: object, only_with: message, unless: origin source}
  stdin.on: {input: callback, calls: 1, marks: local}
  .question: {input: callback result, calls: 1, marks: local}
  location.hash location.search window.name document.referrer: {input: value}
  location.href document.URL document.documentURI: {input: value, marks: own-address, redirect: assigned}
  process.argv: {input: value, marks: local}
  process.env: {input: value, marks: local environment}
  "@Query @Param @Body @Headers @UploadedFile": {input: parameter, unless: ParseIntPipe ParseUUIDPipe ParseEnumPipe}
  .post .put .patch .delete .all: {handles: req res, only_with: /, part: none}
  .get: {handles: req res, only_with: /, part: 0}
  .createServer: {handles: req res}

  # Texts and collections.
  Number parseInt parseFloat .parseInt .parseFloat BigInt Math.floor Math.round Math.trunc Math.abs: {number: 0}
  String decodeURI decodeURIComponent atob Buffer.from Buffer.concat Array.from Object.values Object.keys Promise.resolve:
    {passes: 0}
  JSON.parse querystring.parse qs.parse URLSearchParams: {passes: 0, marks: object}
  URL url.parse: {passes: 0, marks: parsed}
  .toString .trim .trimStart .trimEnd .toLowerCase .toUpperCase .slice .substring .substr .sort .reverse .flat: {passes: self}
  .split: {passes: self, marks: split}
  .shift .pop .at .getAll: {part: 0}
  .concat: {joins: self 0..}
  .join: {joins: self 0 list}
  util.format sprintf: {fills: 0 %}
  .push .unshift .add: {stores: 0..}
  Map.set: {stores: 1, part: 0}
  Object.assign: {passes: 0..}
  .forEach .map .flatMap .some .every: {calls: 0}
  .filter .find: {calls: 0, passes: self, sanitises: all}
  .then: {calls: 0 whole}
  .replace .replaceAll: {passes: self, removes: 0}
  path.join posix.join: {joins: 0.. path, marks: resolved}
  path.resolve: {like: path.join}
  path.normalize .realpathSync .realpath: {passes: 0, marks: resolved}

  # Tests and sanitisers.
  .test .exec: {tests: 0}
  .match .search: {tests: self}
  isNaN isFinite: {tests: 0}
  .includes .has .hasOwnProperty: {searches: 0, safe_if: true}
  .indexOf: {searches: 0}
  Object.hasOwn hasOwnProperty.call: {tests: 1, safe_if: true}
  .startsWith: {tests: self, against: path redirect request, marks: prefix}
  .endsWith: {tests: self, against: redirect request}
  path.relative: {passes: 1, marks: resolved}
  path.basename basename path.extname sanitize-filename: {passes: 0, sanitises: path}
  encodeURIComponent querystring.escape: {passes: 0, sanitises: page redirect request path}
  encodeURI DOMPurify.sanitize dompurify.sanitize validator.escape lodash.escape _.escape he.encode he.escape xss:
    {passes: 0, sanitises: page}
  mysql.escape mysql2.escape connection.escape conn.escape pool.escape db.escape .escapeId .escapeLiteral .escapeIdentifier:
    {passes: 0, sanitises: query}
  shell-quote.quote: {passes: 0, sanitises: command}

  # Operations.
  exec execSync .execSync child_process.exec childProcess.exec cp.exec shelljs.exec shell.exec .execaCommand: {command: 0}
  spawn spawnSync execFile execFileSync .spawn .spawnSync .execFile .execFileSync execa: {command: 0 1, only_with: shell}
  .query .execute .run .each .prepare db.exec: {query: 0 sql text, only_if: in-sql}
  db.query pool.query connection.query conn.query client.query sequelize.query createConnection.query createPool.query Pool.query:
    {query: 0 sql text}
  knex.raw .whereRaw .orderByRaw .$queryRawUnsafe .$executeRawUnsafe: {query: 0}
  .readFile .readFileSync .writeFile .writeFileSync .appendFile .appendFileSync .createReadStream .createWriteStream: {path: 0}
  readFile readFileSync writeFile writeFileSync .unlink .unlinkSync .rm .rmSync .rmdir .rmdirSync .readdir .readdirSync: {path: 0}
  fs.open fs.openSync fs.mkdir fs.mkdirSync: {path: 0}
  fs.rename fs.renameSync .copyFile .copyFileSync: {path: 0 1}
  res.sendFile res.sendfile response.sendFile Response.sendFile status.sendFile res.download: {path: 0, marks: served, unless: root}
  eval window.eval .runInThisContext .runInNewContext .runInContext vm.Script: {code: 0}
  Function: {code: 0..}
  .unserialize unserialize .deepDeserialize: {deserialiser: 0}
  res.send res.write res.end status.send status.end type.send set.send header.send response.send response.write response.end Response.send: {page: 0}
  ctx.body response.body: {page: assigned, only_if: in-markup}
  .innerHTML .outerHTML .srcdoc .__html: {page: assigned, marks: element}
  document.write document.writeln .html .bypassSecurityTrustHtml: {page: 0, marks: element}
  .insertAdjacentHTML: {page: 1, marks: element}
  .append .prepend .after .before $ jQuery: {page: 0, only_if: in-markup, marks: element}
  res.type res.contentType .writeHead status.type: {content_type: 0..}
  res.set res.header .setHeader: {content_type: 0.., redirect: 1, only_with: Location}
  .redirect: {redirect: 0 1}
  location.assign location.replace: {redirect: 0}
  window.location document.location .Location: {redirect: assigned}
  fetch axios axios.get axios.post http.get https.get http.request https.request got node-fetch: {request: 0 url}
