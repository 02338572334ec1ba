# Bounds, lifetimes and arithmetic.
copy:input copy:constant copy:bytes: 3
copy:parameter:stack: 2
unknown-size: -3
index:input index:bytes index:loop index:constant index:test:off-by-one: 3
character: -3
size:input:multiplied size:bytes:multiplied: 3
division:input division:bytes division:constant: 3
double-release:release use-after-release:release: 3
null:allocation null:constant: 2
null:constant:on-some-path: -2
