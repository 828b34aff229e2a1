# @package _global_
mode: sampled
