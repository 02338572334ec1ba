# Text that reaches an interpreter.
format:input command:input query:input path:input page:input deserialiser:input code:input redirect:input request:input: 3
format:parameter command:parameter: 2
format:parameter:with-values: -2
query:parameter:built: 2
