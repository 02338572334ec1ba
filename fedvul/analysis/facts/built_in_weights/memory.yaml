# Bounds.
copy:input copy:bytes copy:constant copy:loop: 3
index:input index:bytes index:constant index:loop: 3
copy:parameter:in-stack: 2
copy:test:off-by-one index:test:off-by-one copy:parameter:off-by-one index:parameter:off-by-one: 3
copy:field:off-by-one index:field:off-by-one: 3
copy:length index:length index:count: 2
copy:length:by-range index:length:by-range: -2
index:parameter:endless index:failure: 2
copy:parameter:negative unknown-size narrow handed-on: -3
index:input:character index:bytes:character: -3
# Arithmetic.
size:input:multiplied size:bytes:multiplied overflow:input overflow:constant: 3
size:input:wraps size:bytes:wraps: 3
division:input division:bytes division:constant: 3
# Whoever runs a program gains nothing by giving it an option that breaks its arithmetic.
overflow:input:option division:input:option: -3
# Lifetimes.
double-release:name use-after-release:name: 2
double-release:name:across-else use-after-release:name:across-else: -4
double-release:release use-after-release:release: 3
null:allocation null:wrapper null:constant null:test: 2
in-test by-habit: -2
null:constant:on-some-path null:test:on-some-path: -2
double-release:release:across-else use-after-release:release:across-else null:constant:across-else: -4
index:constant:across-else copy:constant:across-else division:constant:across-else null:test:across-else: -4
# A test in a callee or in a loop may rule out just the constants that it is first run with.
index:constant:perhaps-unreached copy:constant:perhaps-unreached: -4
null:constant:perhaps-unreached null:test:perhaps-unreached division:constant:perhaps-unreached: -4
# Whoever runs a program may name any file.
path:input:local: -4
