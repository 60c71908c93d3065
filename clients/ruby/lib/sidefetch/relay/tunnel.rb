# frozen_string_literal: true

module Sidefetch
  class Relay
    # A browser's connection and the gateway's, with nothing buffered between. Hints are tiny, so a side whose socket
    # is full is not reading, and is cut off.
    class Tunnel
      CHUNK_BYTES = 4096
      OPENING = "HTTP/1.1 "
      # How an answer may go on from its opening.
      UPGRADED = "101"
      UNAVAILABLE = "503 Service Unavailable\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"

      attr_reader :sockets

      # A browser silently repeats a request whose connection closes before any byte has come, and its page would not
      # learn that Puma or the daemon has restarted. So the bytes that every answer begins with are sent at once.
      def self.open_answer(browser)
        browser.write(OPENING)
      rescue StandardError
        nil
      end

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

        pass(@answered ? bytes : continue_answer(bytes), @browser)
      rescue IO::WaitReadable
        true
      rescue StandardError
        # Puma's TLS sockets have errors of their own.
        false
      end

      def close
        Tunnel.hang_up(@browser, @answered ? "" : UNAVAILABLE)
        Tunnel.hang_up(@gateway)
      end

      private

      # Only a WebSocket carries the browser's own bytes. Otherwise they could be a request for any of the routes.
      def continue_answer(bytes)
        rest = bytes.byteslice(OPENING.bytesize..)
        @upgraded = rest.start_with?(UPGRADED)
        @gateway.close_write unless @upgraded
        @answered = true
        rest
      end

      def pass(bytes, to) = (to.is_a?(IO) || room_in?(to.to_io)) && to.write_nonblock(bytes) == bytes.bytesize

      # A write to one of Puma's TLS sockets would block. Ruby can miss one look, if it switches threads just then.
      def room_in?(socket) = 3.times.any? { socket.wait_writable(0) }
    end
  end
end
