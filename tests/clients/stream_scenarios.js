// node stream_scenarios.js SCENARIO PORT STREAM
const assert = require("node:assert/strict")
const { setTimeout: sleep } = require("node:timers/promises")
const { connect, Offset } = require("rabbitmq-stream-js-client")

const [scenario, port, stream] = process.argv.slice(2)
const clients = []

async function open() {
  const client = await connect({ hostname: "127.0.0.1", port: +port, username: "guest", password: "guest", vhost: "/" })
  clients.push(client)
  return client
}

async function until(check) {
  for (const deadline = Date.now() + 20_000; !(await check()); await sleep(10)) {
    assert(Date.now() < deadline, `still false: ${check}`)
  }
}

const range = (start, stop) => Array.from({ length: stop - start }, (_, n) => start + n)
const numbered = (numbers) => numbers.map((n) => `${n}: message ${n}`)
const into = (found) => (message) => void found.push(`${message.offset}: ${message.content}`)

async function send(publisher, numbers, options = () => ({})) {
  let confirmed = 0
  publisher.on("publish_confirm", (error, ids) => (confirmed += error ? NaN : ids.length))
  for (const n of numbers) await publisher.send(Buffer.from(`message ${n}`), options(n))
  await publisher.flush()
  await until(() => confirmed === numbers.length)
}

async function expect(client, numbers, options) {
  const found = []
  const consumer = await client.declareConsumer({ stream, offset: Offset.first(), ...options }, into(found))
  await until(() => found.length >= numbers.length)
  assert.deepEqual(found, numbered(numbers))
  return consumer
}

const scenarios = {
  async publishAndConsume(client) {
    await send(await client.declarePublisher({ stream }), range(0, 1000))
    await expect(client, range(0, 1000))
    await expect(client, range(567, 1000), { offset: Offset.offset(567n) })
  },

  // This client reads only the first sub-batch of a chunk, and numbers its records from 0.
  async subBatches(client) {
    const publisher = await client.declarePublisher({ stream })
    const found = []
    await client.declareConsumer({ stream, offset: Offset.first() }, (message) => void found.push(`${message.content}`))
    const [plain, gzip] = [0, 1]
    for (const compression of [plain, gzip]) {
      const bodies = range(0, 20).map((n) => `${compression} ${n}`)
      await publisher.sendSubEntries(bodies.map((body) => ({ content: Buffer.from(body) })), compression)
      await until(() => found.length >= bodies.length)
      assert.deepEqual(found.splice(0), bodies)
    }
  },

  async storedOffsets(client) {
    await send(await client.declarePublisher({ stream }), range(0, 10))
    const consumer = await expect(client, range(0, 10), { consumerRef: "billing" })
    await assert.rejects(consumer.queryOffset(), /code 19/)
    await consumer.storeOffset(6n)
    await until(async () => (await client.queryOffset({ stream, reference: "billing" }).catch(() => null)) === 6n)
  },

  async filtering(client) {
    const region = (message) => message.applicationProperties?.region
    const regions = ["eu", "us", "asia"]
    const publisher = await client.declarePublisher({ stream }, region)
    await send(publisher, range(0, 300), (n) => ({ applicationProperties: { region: regions[n % 3] } }))
    const filter = { values: ["us"], postFilterFunc: (message) => region(message) === "us", matchUnfiltered: false }
    await expect(client, range(0, 300).filter((n) => n % 3 === 1), { filter })
  },

  async singleActiveConsumer(client) {
    const [first, second] = [[], []]
    const join = async (found) => {
      const member = await open()
      const consumerUpdateListener = (reference) =>
        member.queryOffset({ stream, reference }).then((offset) => Offset.offset(offset + 1n), () => Offset.first())
      const options = { stream, offset: Offset.first(), singleActive: true, consumerRef: "workers", consumerUpdateListener }
      return [member, await member.declareConsumer(options, into(found))]
    }
    const [member, consumer] = await join(first)
    await join(second)
    await send(await client.declarePublisher({ stream }), range(0, 20))
    await until(() => first.length >= 20)
    assert.deepEqual([first, second], [numbered(range(0, 20)), []])

    await consumer.storeOffset(14n)
    await until(async () => (await consumer.queryOffset().catch(() => null)) === 14n)
    await member.closeConsumer(consumer.extendedId)
    await until(() => second.length >= 5)
    assert.deepEqual(second, numbered(range(15, 20)))
  },

  async superStream(client) {
    const superStream = `${stream}-super`
    await client.createSuperStream({ streamName: superStream }, undefined, 3)
    assert.deepEqual(await client.queryPartitions({ superStream }), range(0, 3).map((n) => `${superStream}-${n}`))
    assert.deepEqual(await client.routeQuery({ superStream, routingKey: "2" }), [`${superStream}-2`])

    const member = await open()
    const found = []
    await member.declareSuperStreamConsumer({ superStream, consumerRef: "workers" }, (message, consumer) => {
      found.push({ n: +message.content, partition: consumer.streamName })
    })
    const publisher = await client.declareSuperStreamPublisher({ superStream }, (content) => `key ${content % 10}`)
    for (const n of range(0, 100)) await publisher.send(Buffer.from(`${n}`), {})
    await until(() => found.length >= 100)
    assert.deepEqual(found.map(({ n }) => n).sort((a, b) => a - b), range(0, 100))
    assert.equal(new Set(found.map(({ partition }) => partition)).size, 3)
    assert.equal(new Set(found.map(({ n, partition }) => `${n % 10} ${partition}`)).size, 10, "a key keeps its partition")
    await clients.pop().close()
    await publisher.close() // If it is told of the deletion first, this client closes twice and waits for two answers.
    await client.deleteSuperStream({ streamName: superStream })
  },
}

async function main() {
  const client = await open()
  await client.createStream({ stream })
  await scenarios[scenario](client)
  while (clients.length) await clients.pop().close()
  await (await open()).deleteStream({ stream })
  await clients.pop().close()
  console.log("passed")
}

main().then(
  () => process.exit(0),
  (error) => (console.error(error), process.exit(1)),
)
