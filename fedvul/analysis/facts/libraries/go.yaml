# What Go's library does. The keys are the fields of `Entry` in library.py.
format_version: 1
go:
  "is* *allowed* *safe* *match*": {tests: self 0..}
  "*check* *valid* *verify*": {tests: self 0.., checks: 0..}
  "*escape* *quote* *saniti*": {passes: 0.., sanitises: all}
  "*unescape*": {passes: 0}
  panic os.Exit log.Fatal log.Fatalf: {exits: true}
  len .Printf .Println .Print .Errorf errors.New: {}

  .FormValue .PostFormValue .PathValue Context.Query Context.Param Context.PostForm Context.QueryParam: {input: result}
  URL.Query mux.Vars: {input: result, marks: object}
  Request.Header Request.Form Request.PostForm Request.Body: {input: value, marks: object}
  Request.URL.Path: {input: value, marks: own-address}
  os.Args: {input: value, marks: local}
  os.Getenv: {input: result, marks: local environment}

  strconv.Atoi strconv.ParseInt strconv.ParseUint strconv.ParseFloat: {number: 0}
  string io.ReadAll strings.TrimSpace strings.ToLower strings.ToUpper strings.TrimPrefix strings.TrimSuffix: {passes: 0}
  .Get: {part: 0}
  fmt.Sprintf: {fills: 0 %}
  .WriteString: {appends: 0}
  .String: {passes: self}
  filepath.Join path.Join: {joins: 0.. path, marks: resolved}
  filepath.Clean filepath.Abs: {passes: 0, marks: resolved}

  .MatchString: {tests: 0..}
  slices.Contains: {tests: 1, safe_if: true}
  strings.Contains strings.ContainsAny: {tests: 0}
  strings.HasPrefix: {tests: 0, against: path redirect request, marks: prefix}
  filepath.Base path.Base: {passes: 0, sanitises: path}
  html.EscapeString template.HTMLEscapeString: {passes: 0, sanitises: page}

  exec.Command: {command: 0.., only_with: shell}
  exec.CommandContext: {command: 1.., only_with: shell}
  .Query .QueryRow .Exec .Prepare .Raw: {query: 0, only_if: in-sql}
  .QueryContext .QueryRowContext .ExecContext: {query: 1}
  os.Open os.OpenFile os.Create os.ReadFile os.WriteFile os.Remove os.RemoveAll ioutil.ReadFile: {path: 0}
  http.ServeFile: {path: 2, only_if: built}
  template.HTML: {page: 0}
  fmt.Fprintf fmt.Fprint io.WriteString: {page: 1.., only_if: in-markup}
  http.Redirect: {redirect: 2}
  http.Get http.Post: {request: 0}
