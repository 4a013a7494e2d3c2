"""The long work behind the API: generate, judge, compare, evaluate, submit and save."""
