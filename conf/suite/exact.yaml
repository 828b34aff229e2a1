# @package _global_
suite: exact
# At GTBench's 20, rolling is always best and there is nothing to measure.
pig:
  target: 50
