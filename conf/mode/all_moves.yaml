# @package _global_
mode: all_moves
