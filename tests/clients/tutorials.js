// Usage: node tutorials.js URI NAME
const { EventEmitter, on } = require("node:events");
const amqp = require("amqplib");

// Returns a function that gives the queue's next message.
async function subscribe(channel, queue, options) {
  const events = new EventEmitter();
  const messages = on(events, "message");
  await channel.consume(queue, (message) => events.emit("message", message), options);
  return async () => (await messages.next()).value[0];
}

async function hello(connection, name) {
  const channel = await connection.createChannel();
  await channel.assertQueue(name, { durable: false, autoDelete: true });
  channel.sendToQueue(name, Buffer.from("Hello World!"));
  const next = await subscribe(channel, name, { noAck: true });
  return (await next()).content;
}

async function work(connection, name) {
  const [stuck, busy] = [await connection.createChannel(), await connection.createChannel()];
  await busy.assertQueue(name, { durable: true });
  for (const number of [0, 1, 2]) busy.sendToQueue(name, Buffer.from(`task ${number}`), { persistent: true });
  await Promise.all([stuck.prefetch(1), busy.prefetch(1)]);
  await (await subscribe(stuck, name))();
  const next = await subscribe(busy, name);
  const done = [];
  while (done.length < 3) {
    const message = await next();
    done.push(message.content + (message.fields.redelivered ? " again" : ""));
    busy.ack(message);
    if (done.length === 2) await stuck.close();
  }
  await busy.deleteQueue(name);
  return done.join(", ");
}

async function route(connection, name, kind, subscriptions, keys) {
  const channel = await connection.createChannel();
  await channel.assertExchange(name, kind, { durable: false });
  const inboxes = [];
  for (const bindings of subscriptions) {
    const { queue } = await channel.assertQueue("", { exclusive: true });
    for (const binding of [...bindings, "end"]) await channel.bindQueue(queue, name, binding);
    inboxes.push(await subscribe(channel, queue, { noAck: true }));
  }
  for (const key of [...keys, "end"]) channel.publish(name, key, Buffer.from(key));
  const heard = [];
  for (const next of inboxes) {
    const bodies = [];
    for (let body; (body = String((await next()).content)) !== "end"; ) bodies.push(body);
    heard.push(bodies.join(", "));
  }
  await channel.deleteExchange(name);
  return heard.join(" | ");
}

async function rpc(connection, name) {
  const [server, client] = [await connection.createChannel(), await connection.createChannel()];
  await server.assertQueue(name, { durable: false, autoDelete: true });
  await server.consume(name, (request) => {
    const { replyTo, correlationId } = request.properties;
    server.sendToQueue(replyTo, Buffer.from(String(Number(request.content) ** 2)), { correlationId });
    server.ack(request);
  });
  const { queue } = await client.assertQueue("", { exclusive: true });
  const next = await subscribe(client, queue, { noAck: true });
  client.sendToQueue(name, Buffer.from("7"), { correlationId: "call-1", replyTo: queue });
  const reply = await next();
  return `${reply.properties.correlationId}=${reply.content}`;
}

async function main(uri, name) {
  const connection = await amqp.connect(uri, { noDelay: true });
  console.log(`hello: ${await hello(connection, `${name}.hello`)}`);
  console.log(`work: ${await work(connection, `${name}.work`)}`);
  const animals = ["quick.orange.fox", "lazy.orange.hare", "orange", "lazy", "lazy.pink.old.cat"];
  for (const [kind, subscriptions, keys] of [
    ["fanout", [[""], [""]], ["one", "two"]],
    ["direct", [["error"], ["info", "error"]], ["debug", "info", "error"]],
    ["topic", [["*.orange.*"], ["lazy.#", "*.*.hare"]], animals],
  ]) {
    console.log(`${kind}: ${await route(connection, name, kind, subscriptions, keys)}`);
  }
  console.log(`rpc: ${await rpc(connection, `${name}.rpc`)}`);
  await connection.close();
}

main(...process.argv.slice(2));
