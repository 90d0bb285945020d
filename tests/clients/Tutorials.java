import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import com.rabbitmq.client.MessageProperties;
import java.util.ArrayList;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** Usage: java Tutorials URI NAME */
public class Tutorials {
    static BlockingQueue<Delivery> subscribe(Channel channel, String queue, boolean autoAck) throws Exception {
        var inbox = new LinkedBlockingQueue<Delivery>();
        channel.basicConsume(queue, autoAck, (tag, delivery) -> inbox.add(delivery), tag -> {});
        return inbox;
    }

    static String text(Delivery delivery) {
        return new String(delivery.getBody(), UTF_8);
    }

    static String hello(Connection connection, String name) throws Exception {
        Channel channel = connection.createChannel();
        channel.queueDeclare(name, false, false, true, null);
        channel.basicPublish("", name, null, "Hello World!".getBytes(UTF_8));
        return text(subscribe(channel, name, true).take());
    }

    static String work(Connection connection, String name) throws Exception {
        Channel stuck = connection.createChannel(), busy = connection.createChannel();
        busy.queueDeclare(name, true, false, false, null);
        busy.confirmSelect();
        for (int number = 0; number < 3; number++) {
            busy.basicPublish("", name, MessageProperties.PERSISTENT_TEXT_PLAIN, ("task " + number).getBytes(UTF_8));
        }
        busy.waitForConfirmsOrDie();
        stuck.basicQos(1);
        busy.basicQos(1);
        subscribe(stuck, name, false).take();
        var inbox = subscribe(busy, name, false);
        var done = new ArrayList<String>();
        while (done.size() < 3) {
            Delivery delivery = inbox.take();
            done.add(text(delivery) + (delivery.getEnvelope().isRedeliver() ? " again" : ""));
            busy.basicAck(delivery.getEnvelope().getDeliveryTag(), false);
            if (done.size() == 2) stuck.close();
        }
        busy.queueDelete(name);
        return String.join(", ", done);
    }

    /** The keys, and each subscriber's bindings, are separated by spaces. */
    static String route(Connection connection, String name, String kind, String keys, String... subscriptions)
            throws Exception {
        Channel channel = connection.createChannel();
        channel.exchangeDeclare(name, kind);
        var inboxes = new ArrayList<BlockingQueue<Delivery>>();
        for (String bindings : subscriptions) {
            String queue = channel.queueDeclare().getQueue();
            for (String binding : (bindings + " end").split(" ")) channel.queueBind(queue, name, binding);
            inboxes.add(subscribe(channel, queue, true));
        }
        for (String key : (keys + " end").split(" ")) channel.basicPublish(name, key, null, key.getBytes(UTF_8));
        List<String> heard = new ArrayList<>();
        for (var inbox : inboxes) {
            var bodies = new ArrayList<String>();
            for (String body; !(body = text(inbox.take())).equals("end"); ) bodies.add(body);
            heard.add(String.join(", ", bodies));
        }
        channel.exchangeDelete(name);
        return kind + ": " + String.join(" | ", heard);
    }

    static String rpc(Connection connection, String name) throws Exception {
        Channel server = connection.createChannel(), client = connection.createChannel();
        server.queueDeclare(name, false, false, true, null);
        server.basicConsume(name, false, (tag, request) -> {
            int number = Integer.parseInt(text(request));
            var answer = new BasicProperties.Builder().correlationId(request.getProperties().getCorrelationId()).build();
            server.basicAck(request.getEnvelope().getDeliveryTag(), false);
            server.basicPublish("", request.getProperties().getReplyTo(), answer, ("" + number * number).getBytes(UTF_8));
        }, tag -> {});
        String replies = client.queueDeclare().getQueue();
        var call = new BasicProperties.Builder().correlationId("call-1").replyTo(replies).build();
        client.basicPublish("", name, call, "7".getBytes(UTF_8));
        Delivery reply = subscribe(client, replies, true).take();
        return reply.getProperties().getCorrelationId() + "=" + text(reply);
    }

    public static void main(String[] arguments) throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(arguments[0]);
        String name = arguments[1];
        String animals = "quick.orange.fox lazy.orange.hare orange lazy lazy.pink.old.cat";
        try (Connection connection = factory.newConnection()) {
            System.out.println("hello: " + hello(connection, name + ".hello"));
            System.out.println("work: " + work(connection, name + ".work"));
            System.out.println(route(connection, name, "fanout", "one two", "", ""));
            System.out.println(route(connection, name, "direct", "debug info error", "error", "info error"));
            System.out.println(route(connection, name, "topic", animals, "*.orange.*", "lazy.# *.*.hare"));
            System.out.println("rpc: " + rpc(connection, name + ".rpc"));
        }
    }
}
