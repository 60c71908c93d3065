# frozen_string_literal: true

module Sidefetch
  module Transports
    # One connection to RabbitMQ, from its declarations to its first fault. Any call may block or raise.
    class RabbitSession
      TIMEOUT_SECONDS = 5

      # Bunny reports a network fault by calling +raise+ on this, which by default is the thread that connected.
      class Fault
        attr_reader :error

        def raise(error) = @error = error
      end

      # Bunny recovers from a broker's close even with recovery off, which stalls +close+, unless it is told not to.
      # Its parser turns certificate checks off for an amqps URL unless they are asked for.
      OPTIONS = {
        automatically_recover: false, recover_from_connection_close: false, verify_peer: true,
        connect_timeout: TIMEOUT_SECONDS, continuation_timeout: TIMEOUT_SECONDS * 1000, connection_name: "sidefetch gem"
      }.freeze

      # Bunny reads only the URL's options. It would read the vhost and the password otherwise than the daemon does.
      def initialize(broker, namespace)
        @namespace = namespace
        @fault = Fault.new
        @bunny = Bunny.new(["#{broker.scheme}://localhost", *broker.query].join("?"),
                           **OPTIONS, **broker.to_h.slice(:host, :port, :vhost, :user, :password),
                           session_error_handler: @fault, logger: Logger.new(nil))
      end

      def usable? = @fault.error.nil? && @channel&.open? && @bunny.open?

      def open
        @bunny.start
        @channel = @bunny.create_channel
        @channel.confirm_select
        declare
      end

      # Returns once RabbitMQ has confirmed them all. They are not written to disk, as a page asks again anyway.
      def publish(messages)
        messages.each do |message|
          exchange, routing_key = message.kind == :hint ? [hints, ""] : [@namespace, "request"]
          @channel.basic_publish(message.body, exchange, routing_key,
                                 content_type: "application/json", persistent: false,
                                 expiration: [message.remaining_ms, 1].max.to_s)
        end
        raise Unavailable, "it refused a message" unless confirmed?
      end

      # A polite close would wait for a broker that may be hung.
      def close
        @bunny.clean_up_on_shutdown
      end

      private

      def hints = "#{@namespace}.hints"

      # An operator may have made the queue with arguments, and declaring it without them would be refused.
      def declare
        queue = "#{@namespace}.requests"
        @channel.exchange_declare(@namespace, :direct, durable: true)
        @channel.exchange_declare(hints, :fanout, durable: true)
        @channel.queue_declare(queue, durable: true) unless @bunny.queue_exists?(queue)
        @channel.queue_bind(queue, @namespace, routing_key: "request")
      end

      # In a memory alarm a new connection would be blocked as well, and would send everything twice.
      def confirmed?
        @channel.wait_for_confirms
      rescue Timeout::Error
        retry if @bunny.blocked? && usable?
        raise
      end
    end
  end
end
