id: looked-it-up
score: {name: looked_it_up, type: boolean}
assertion: {pointer: /tool_calls, operator: called, expected: {fromPointer: /metadata/must_call}}
