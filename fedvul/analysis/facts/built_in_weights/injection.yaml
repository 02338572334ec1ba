# Input that reaches an interpreter.
format:input command:input query:input path:input page:input deserialiser:input code:input redirect:input request:input: 3
# An object is sent as JSON, and a value of a declared class may print as anything.
page:input:object query:input:object redirect:input:object request:input:object typed: -4
# Whoever runs a program chooses its files, addresses and programs, and sets its environment.
page:input:local redirect:input:local request:input:local deserialiser:input:local: -4
environment program-from-user path:input:option: -4
path:input:local-under-a-folder: 4
code:input:environment query:input:environment: 4
# What the program stored may have come from anyone, which is plain only where it is put between quotes.
stored: -4
query:input:stored-and-quoted: 4
# To return to the address that was asked for leads to no other host.
redirect:input:own-address request:input:own-address: -4
# The names in an archive matter only as paths.
archive: -4
path:input:archive: 4
# A parser of XML is left as it was made.
entities:default: 2

# A parameter counts only where its function alone makes the flaw plain.
format:parameter command:parameter command:field code:parameter code:field: 2
format:parameter:with-values command:parameter:whole command:field:whole query:parameter:whole path:parameter:whole: -2
query:parameter:operand query:field:operand query:attribute:quoted query:result:quoted: 2
deserialiser:parameter:document deserialiser:parameter:of-a-view query:parameter:of-a-view: 2
path:parameter:served path:parameter:joined-in-a-view path:parameter:joined-in-public: 2
page:parameter:markup-in-a-page page:parameter:trusted-markup page:parameter:markup-in-a-view: 2
