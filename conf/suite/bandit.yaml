# @package _global_
suite: bandit
# With `free`, an unparsable completion plays a random arm, which resembles exploration.
decoding: legal
