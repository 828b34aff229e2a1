# @package _global_
suite: gtbench
