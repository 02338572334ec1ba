# What Java's library, servlets, Spring and JAX-RS do. The keys are the fields of `Entry` in library.py.
# A method is known by its object's declared class, and a constructor by its class alone.
format_version: 1
java:
  # A project's own methods, by their names. A later pattern is tried first.
  "get* find* load*": {part: name}
  "is* *allowed* *safe* *match*": {tests: self 0..}
  "*check* *valid* *verify* ensure* assert* require*": {tests: self 0.., checks: 0..}
  "isValid* isSafe* isAllowed*": {tests: self 0.., safe_if: true}
  "*escape* *quote* *saniti* clean* encode*": {passes: 0.., sanitises: all}
  "*escape*html* *html*escape* *encode*html* *html*encode* escapeXml* forHtml*": {passes: 0.., sanitises: page}
  "*sql*escape* *escape*sql* *encode*sql*": {passes: 0.., sanitises: query}
  "*unescape* *NotNull *NonNull": {passes: 0}
  "*exist* *empty *blank *exception *error get*Id get*Count get*Size get*Length get*Time get*Date assertEquals": {}
  System.exit: {exits: true}
  .checkArgument .checkState checkArgument checkState .isTrue: {asserts: 0}
  .info .warn .warning .debug .trace .severe .fine .log .length .size .isFile .isDirectory .isRegularFile .canRead: {}
  getClass.getName .getSimpleName .getCanonicalName .randomUUID .currentTimeMillis .now: {}
  .hasText .hasLength .notNull .isNull .nonNull .isPresent .isAbsolute .hashCode .getClass .getContentType: {}

  # Input.
  .getParameter .getParameterValues .getQueryString .getPathInfo .getCookies .getOriginalFilename .getSubmittedFileName:
    {input: result}
  .getParameterMap .getParameterNames .getQueryParameters .getPathParameters .queryParam .pathParam .formParam: {input: result}
  HttpServletRequest.getHeader HttpServletRequest.getHeaders HttpServletRequest.getInputStream HttpServletRequest.getReader:
    {input: result}
  request.getHeader request.getInputStream request.getReader req.getHeader ServletRequest.getInputStream: {input: result}
  Socket.getInputStream accept.getInputStream socket.getInputStream HttpExchange.getRequestBody: {input: result}
  .getRequestURI .getRequestURL .getServletPath: {input: result, marks: own-address}
  System.in: {input: value, marks: local}
  System.getenv: {input: result, marks: local environment}
  .getNextEntry .getNextJarEntry .getNextTarEntry .getNextZipEntry ZipFile.entries JarFile.entries ZipEntry.getName:
    {input: result, marks: archive parsed}
  TarArchiveEntry.getName ArchiveEntry.getName ZipArchiveEntry.getName JarEntry.getName: {like: ZipEntry.getName}
  "@RequestParam @PathVariable @RequestBody @RequestHeader @CookieValue @RequestPart @ModelAttribute @MatrixVariable":
    {input: parameter}
  "@QueryParam @PathParam @FormParam @HeaderParam @CookieParam @MatrixParam @BeanParam": {input: parameter}
  "@GetMapping @PostMapping @PutMapping @DeleteMapping @PatchMapping @RequestMapping @POST @PUT":
    {input: parameter, only_if: String, unless: AuthenticationPrincipal Value RequestAttribute SessionAttribute}

  # Texts and collections.
  .parseInt .parseLong .parseShort .parseDouble .parseFloat Integer.valueOf Long.valueOf UUID.fromString BigDecimal BigInteger:
    {number: 0, checks: 0}
  .nextInt .nextLong .readInt: {number: self}
  String StringBuilder StringBuffer String.valueOf Objects.toString URLDecoder.decode getDecoder.decode .decodeBase64: {passes: 0}
  InputStreamReader BufferedReader BufferedInputStream DataInputStream ByteArrayInputStream StringReader Scanner: {passes: 0}
  ObjectInputStream XMLDecoder: {passes: 0, marks: document}
  GZIPInputStream IOUtils.toString Optional.of Optional.ofNullable ArrayList: {passes: 0}
  .toString .trim .strip .toLowerCase .toUpperCase .substring .getBytes .toCharArray .toArray .stream .iterator: {passes: self}
  .readLine .nextLine .readUTF: {part: line}
  .readAllBytes .lines .toPath .toFile .toURL .getAbsolutePath .getAbsoluteFile: {passes: self}
  .values .keySet .entrySet .toList .collect .findFirst .getPath .getInputStream: {passes: self}
  .orElse: {passes: self 0}
  .split: {passes: self, marks: split}
  URL URI URI.create: {passes: 0, marks: parsed}
  .get .getOrDefault .getFirst .getString .next .nextElement: {part: 0}
  .concat: {joins: self 0}
  String.format MessageFormat.format: {fills: 0 1 %}
  .formatted: {fills: self %}
  String.join: {joins: 0.. list}
  Arrays.asList List.of Set.of Stream.of: {lists: 0..}
  .append: {appends: 0}
  .add .addAll .push: {stores: 0..}
  .put .setProperty: {stores: 1, part: 0}
  .forEach .map .ifPresent: {calls: 0}
  .replace .replaceAll: {passes: self 1, removes: 0}
  File Paths.get Path.of FileSystemResource: {joins: 0.. path, gives: File}
  .resolve: {joins: self 0 path, gives: Path}
  .normalize .toRealPath .getCanonicalPath .getCanonicalFile: {passes: self, marks: resolved}
  .toAbsolutePath: {passes: self}

  # Tests and sanitisers.
  .equals .equalsIgnoreCase: {tests: self 0.., safe_if: true}
  .matches: {tests: self 1}
  .matcher: {passes: 0}
  .find: {tests: self}
  .contains .containsKey: {searches: 0, safe_if: true}
  .indexOf: {searches: 0}
  .startsWith: {tests: self, against: path redirect request, marks: prefix}
  .endsWith: {tests: self, against: redirect request}
  .setObjectInputFilter: {checks: self}
  File.getName .getFileName: {passes: self, sanitises: path}
  FilenameUtils.getName FilenameUtils.getBaseName StringUtils.getFilename: {passes: 0, sanitises: path}
  URLEncoder.encode: {passes: 0, sanitises: page redirect request query command}
  Jsoup.clean: {passes: 0, sanitises: page}
  .encodeRedirectURL .encodeURL: {passes: 0}
  StringUtils.cleanPath: {passes: 0, marks: resolved}

  # Operations.
  Runtime.exec getRuntime.exec: {command: 0}
  ProcessBuilder ProcessBuilder.command: {command: 0.., only_with: shell}
  .executeQuery .executeUpdate .executeLargeUpdate .prepareStatement .prepareCall .addBatch Statement.execute: {query: 0}
  createStatement.execute .createNativeQuery .createSQLQuery .rawQuery .execSQL .queryForList .queryForObject .queryForMap:
    {query: 0}
  .execute .query .update .batchUpdate .createQuery: {query: 0, only_if: in-sql}
  FileInputStream FileOutputStream FileReader FileWriter RandomAccessFile: {path: 0}
  Files.readAllBytes Files.readString Files.readAllLines Files.lines Files.newInputStream Files.newOutputStream: {path: 0}
  Files.newBufferedReader Files.newBufferedWriter Files.write Files.writeString Files.delete Files.deleteIfExists: {path: 0}
  Files.list Files.createFile .readFileToString .readFileToByteArray .writeStringToFile .deleteDirectory .transferTo: {path: 0}
  Files.copy Files.move FileUtils.copyFile: {path: 0 1, only_if: built}
  Files.createDirectory Files.createDirectories Files.newDirectoryStream Files.newByteChannel Files.walk: {path: 0}
  Files.walkFileTree Files.readAttributes Files.getPosixFilePermissions Files.setPosixFilePermissions FileChannel.open:
    {path: 0}
  .copyInputStreamToFile .copyToFile .copyURLToFile: {path: 1}
  .writeByteArrayToFile .openOutputStream .openInputStream .forceDelete .deleteQuietly: {path: 0}
  File.delete File.listFiles File.createNewFile File.mkdir File.mkdirs: {path: self}
  .readObject .readUnshared: {deserialiser: self}
  .fromXML SerializationUtils.deserialize: {deserialiser: 0}
  ScriptEngine.eval getEngineByName.eval .parseExpression GroovyShell.evaluate MVEL.eval Ognl.getValue: {code: 0}
  InitialContext.lookup Context.lookup: {code: 0, marks: template}
  .getWriter HttpServletResponse.getOutputStream: {gives: <page>}
  <page>.print <page>.println <page>.write JspWriter.print JspWriter.println: {page: 0}
  <page>.append: {page: 0, gives: <page>}
  <page>.printf <page>.format: {page: 0..}
  return: {page: result, only_if: in-markup}
  ResponseEntity.ok Response.ok .body .entity: {page: 0, only_if: in-markup}
  .setContentType .contentType: {content_type: 0}
  .setHeader .addHeader: {content_type: 1, redirect: 1, only_with: Location}
  .sendRedirect RedirectView .seeOther .temporaryRedirect: {redirect: 0}
  .openConnection .openStream: {request: self}
  DocumentBuilderFactory.newInstance SAXParserFactory.newInstance XMLInputFactory.newInstance XMLInputFactory.newFactory:
    {opens: true, gives: <xml>}
  XMLReaderFactory.createXMLReader SAXBuilder SAXReader: {like: SAXParserFactory.newInstance}
  <xml>.newDocumentBuilder <xml>.newSAXParser <xml>.getXMLReader: {passes: self, gives: <xml>}
  <xml>.setFeature <xml>.setAttribute <xml>.setProperty <xml>.setEntityResolver <xml>.setXMLResolver: {checks: self}
  <xml>.setExpandEntities <xml>.setXMLReader: {checks: self}
  <xml>.parse <xml>.read <xml>.build <xml>.createXMLStreamReader <xml>.createXMLEventReader: {parses: true}
  .getResource .getResourceAsStream getResourceAsStream: {gives: <resource>}
  InputSource StreamSource: {wraps: 0}
  .getForObject .getForEntity .postForObject .postForEntity HttpGet HttpPost Jsoup.connect: {request: 0}
