name: A multi-GPU bug
description: A job that works on one device, and fails or gives another answer on several.
body:
  - type: markdown
    attributes:
      value: >-
        Try `replicheck search < your.log` first: it may be a known case, with a fix.
        To send the bug as a case, see CONTRIBUTING.md.
  - type: dropdown
    id: symptom
    attributes:
      label: On several devices it
      options: [raises, gives wrong values without an error, hangs, crashes]
    validations:
      required: true
  - type: textarea
    id: observed
    attributes:
      label: The whole traceback, or the values on 1 device and on N
      render: text
    validations:
      required: true
  - type: input
    id: devices
    attributes:
      label: Device counts on which it fails, and on which it works
      placeholder: fails on 2 and 4, works on 1
    validations:
      required: true
  - type: textarea
    id: script
    attributes:
      label: The smallest script that shows it
      description: With made-up data, so that anyone can run it.
      render: python
  - type: textarea
    id: versions
    attributes:
      label: Versions
      description: The output of `python -V` and `pip freeze`. On GPUs, also of `nvidia-smi`.
      render: text
    validations:
      required: true
  - type: textarea
    id: known
    attributes:
      label: Upstream reports, workarounds, and what `replicheck search` said
