<?xml version='1.0' encoding='utf-8'?>
<testsuites>
  <testsuite name="replicheck" tests="8" failures="0" errors="0" skipped="0">
    <testcase classname="train.py" name="script/pyproject-63ac8208/1-cpu" time="0.000" />
    <testcase classname="train.py" name="script/pyproject-63ac8208/2-cpu" time="0.000" />
    <testcase classname="train.py" name="reference/pyproject-63ac8208/1-cpu" time="0.000" />
    <testcase classname="mean" name="fixed/pyproject-63ac8208/1-cpu" time="0.000" />
    <testcase classname="mean" name="fixed/pyproject-63ac8208/2-cpu" time="0.000" />
    <testcase classname="mean" name="reference/pyproject-63ac8208/1-cpu" time="0.000" />
    <testcase classname="train.py" name="checkpoint/pyproject-63ac8208/1-cpu" time="0.000" />
    <testcase classname="train.py" name="checkpoint/pyproject-63ac8208/2-cpu" time="0.000" />
  </testsuite>
</testsuites>
