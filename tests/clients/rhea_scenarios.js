// node rhea_scenarios.js SCENARIO PORT ADDRESS [AUTHORITY CERTIFICATE KEY]
const assert = require("node:assert/strict")
const { once } = require("node:events")
const { readFileSync } = require("node:fs")
const rhea = require("rhea")

const [scenario, port, address, ...files] = process.argv.slice(2)

function login() {
  if (!files.length) return { username: "guest", password: "guest" }
  const [ca, cert, key] = files.map((file) => readFileSync(file))
  return { transport: "tls", servername: "localhost", ca, cert, key, enable_sasl_external: true }
}

function collect(emitter, event, count, take) {
  const taken = []
  return new Promise((resolve) => emitter.on(event, (context) => taken.push(take(context)) === count && resolve(taken)))
}

const scenarios = {
  // More messages than rhea's session window holds, and one that spans frames.
  async manyMessages(connection) {
    const bodies = Array.from({ length: 2500 }, (_, n) => (n === 9 ? "large".repeat(60000) : `message ${n}`))
    const sender = connection.open_sender(address)
    let sent = 0
    sender.on("sendable", () => {
      while (sent < bodies.length && sender.sendable()) sender.send({ body: bodies[sent], message_id: sent++ })
    })
    await collect(sender, "accepted", bodies.length, () => null)

    const receiver = connection.open_receiver({ source: address, credit_window: 0 })
    const received = collect(receiver, "message", bodies.length, ({ message }) => message.body)
    receiver.add_credit(bodies.length + 10)
    assert.deepEqual(await received, bodies)
    receiver.drain_credit()
    await once(receiver, "receiver_drained")
    assert.equal(receiver.credit, 0)
  },

  async requestAndReply(connection) {
    const relay = connection.open_sender({ target: {} })
    connection.open_receiver(address).on("message", ({ message }) => {
      relay.send({ to: message.reply_to, correlation_id: message.message_id, body: message.body.toUpperCase() })
    })
    const source = { dynamic: true, expiry_policy: "link-detach", capabilities: ["temporary-queue"] }
    const replies = connection.open_receiver({ source })
    await once(replies, "receiver_open")
    relay.send({ to: address, reply_to: replies.source.address, message_id: "first", body: "hello" })
    const [{ message }] = await once(replies, "message")
    assert.deepEqual([message.correlation_id, message.body], ["first", "HELLO"])
  },
}

async function main() {
  const connection = rhea.create_container().connect({ host: "127.0.0.1", port, reconnect: false, ...login() })
  await once(connection, "connection_open")
  await scenarios[scenario](connection)
  connection.close()
  await once(connection, "connection_close")
  console.log("passed")
}

main().catch((error) => {
  console.error(error)
  process.exit(1)
})
