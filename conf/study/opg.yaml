name: opg
