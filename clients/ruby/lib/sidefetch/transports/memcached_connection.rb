# frozen_string_literal: true

require "net/protocol"

module Sidefetch
  module Transports
    # One connection in memcached's classic text protocol, with the daemon's logins. Any call may block or raise.
    #
    # It is the one protocol that every server has, and Dalli speaks only the two others.
    class MemcachedConnection
      # +login+ is the key and value of the first +set+, from which a server reads a user and password.
      def initialize(server, login:, tls:, timeout:)
        socket = Socket.tcp(server.host, server.port, connect_timeout: timeout)
        socket.setsockopt(:TCP, :NODELAY, true)
        socket = start_tls(socket, server.host, timeout) if tls
        @io = Net::BufferedIO.new(socket, read_timeout: timeout, write_timeout: timeout)
        # Already expired, so that a server without logins does not keep the password.
        raise Unavailable, "the user name or password was refused" if login && !set(*login, -1)
      rescue StandardError
        socket&.close
        raise
      end

      # The values that were found, by key. It yields when they begin to arrive. Flagged ones are another program's.
      def get(keys)
        @io.write("get #{keys.join(' ')}\r\n")
        values = {}
        until (line = @io.readline) == "END"
          word, key, flags, size = line.split
          raise Unavailable, "it answered #{line[0, 80].inspect}" unless word == "VALUE" && keys.include?(key)

          yield
          value = @io.read(Integer(size) + 2).delete_suffix("\r\n")
          values[key] = value if flags == "0"
        end
        values
      end

      def set(key, value, seconds) = ask("set #{key} 0 #{seconds} #{value.bytesize}\r\n#{value}") == "STORED"

      def delete(key) = %w[DELETED NOT_FOUND].include?(ask("delete #{key}"))

      def close = @io.close

      private

      def ask(command)
        @io.write("#{command}\r\n")
        @io.readline
      end

      def start_tls(socket, host, timeout)
        tls = OpenSSL::SSL::SSLSocket.new(socket, OpenSSL::SSL::SSLContext.new.tap(&:set_params))
        tls.sync_close = true
        tls.hostname = host
        while (wait = tls.connect_nonblock(exception: false)).is_a?(Symbol)
          socket.public_send(wait, timeout) || raise(Net::OpenTimeout)
        end
        tls
      end
    end
  end
end
