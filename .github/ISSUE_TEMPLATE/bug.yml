name: Bug report
description: A program that fails, gives other results than on TensorFlow, or is slower.
body:
  - type: textarea
    id: program
    attributes:
      label: The program
      description: The shortest that shows it. For a model, add the output of `thinflow inspect`.
      render: python
    validations:
      required: true
  - type: textarea
    id: outcome
    attributes:
      label: What happens, and what TensorFlow does
      description: Does it change with `THINFLOW_INTERPRET=1`?
    validations:
      required: true
  - type: textarea
    id: doctor
    attributes:
      label: The output of `thinflow doctor`
      render: text
    validations:
      required: true
