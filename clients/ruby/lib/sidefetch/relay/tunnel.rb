# frozen_string_literal: true

module Sidefetch
  class Relay
    # A browser's connection and the gateway's, with nothing buffered between. Hints are tiny, so a side whose socket
    # is full is not reading, and is cut off.
    class Tunnel
      CHUNK_BYTES = 4096
      UPGRADED = "HTTP/1.1 101"

      attr_reader :sockets

      # An error here must not end a thread that serves every other browser.
      def self.hang_up(socket, last_words = "")
        begin
          socket.write(last_words)
        ensure
          socket.close
        end
      rescue StandardError
        nil
      end

      def initialize(browser, gateway)
        @browser = browser
        @gateway = gateway
        @sockets = [browser, gateway]
        @answered = @upgraded = false
      end

      # Passes on what +from+ has sent. Returns false once the tunnel is finished.
      def pump(from)
        bytes = from.read_nonblock(CHUNK_BYTES)
        return false unless bytes
        return @upgraded && pass(bytes, @gateway) if from.equal?(@browser)

        note_answer(bytes) unless @answered
        pass(bytes, @browser)
      rescue IO::WaitReadable
        true
      rescue StandardError
        # Puma's TLS sockets have errors of their own.
        false
      end

      def close = sockets.each { |socket| Tunnel.hang_up(socket) }

      private

      # Only a WebSocket carries the browser's own bytes. Otherwise they could be a request for any of the routes.
      def note_answer(bytes)
        @answered = true
        @upgraded = bytes.start_with?(UPGRADED)
        @gateway.close_write unless @upgraded
      end

      def pass(bytes, to) = (to.is_a?(IO) || room_in?(to.to_io)) && to.write_nonblock(bytes) == bytes.bytesize

      # A write to one of Puma's TLS sockets would block. Ruby can miss one look, if it switches threads just then.
      def room_in?(socket) = 3.times.any? { socket.wait_writable(0) }
    end
  end
end
