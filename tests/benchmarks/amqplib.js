// Sends messages and reads them back: node amqplib.js URI NAME COUNT
const amqp = require("amqplib");

async function main(uri, name, count) {
  const connection = await amqp.connect(uri, { noDelay: true });
  const channel = await connection.createConfirmChannel();
  await channel.assertQueue(name, { durable: true });
  const body = Buffer.alloc(100, "x");
  for (let sent = 1; sent <= count; sent++) {
    channel.sendToQueue(name, body, { persistent: true });
    if (sent % 100 === 0) await channel.waitForConfirms();
  }
  await channel.prefetch(100);
  await new Promise((resolve) =>
    channel.consume(name, (message) => {
      channel.ack(message);
      if (message.fields.deliveryTag === Number(count)) resolve();
    }),
  );
  await channel.close();
  await connection.close();
}

main(...process.argv.slice(2));
