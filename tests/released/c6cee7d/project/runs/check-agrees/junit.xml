<?xml version='1.0' encoding='utf-8'?>
<testsuites>
  <testsuite name="replicheck" tests="2" failures="0" errors="0" skipped="0">
    <testcase classname="train.py" name="script/pyproject-63ac8208/1-cpu" time="2.448" />
    <testcase classname="train.py" name="script/pyproject-63ac8208/2-cpu" time="3.699" />
  </testsuite>
</testsuites>
