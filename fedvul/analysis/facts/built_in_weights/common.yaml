# Each line gives its weight to every feature on it. A fact is evidence if its features add up to more than zero.
# A fact has `KIND`, `KIND:SOURCE`, `KIND@OPERATION`, and for each of its traits, `TRAIT` and `KIND:SOURCE:TRAIT`.
fact: -1
checked: -8
through-a-call: -4
