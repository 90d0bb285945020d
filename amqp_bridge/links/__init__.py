"""Links move messages between brokers: shovels, mirrors and federation. Each is a cursor that feeds a publisher."""
