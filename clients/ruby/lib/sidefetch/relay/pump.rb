# frozen_string_literal: true

require "nio"
require "socket"
require_relative "tunnel"

module Sidefetch
  class Relay
    # Carries all of a process's relayed connections on two threads, which last as long as the process: one connects
    # to the gateway, which may block, and one moves bytes.
    class Pump
      # A browser is held while the gateway is away, so that it hears at once of its return and does not back off.
      HOLD_SECONDS = 15
      RETRY_SECONDS = 0.1
      CONNECT_SECONDS = 2
      WANTED_DESCRIPTORS = 24_576

      def initialize
        # Each takes two descriptors, and a quarter of them are left to the app.
        @room = SizedQueue.new(descriptors * 3 / 8)
        @arrivals = Queue.new
        @connected = Queue.new
        @log = Transports::OutageLog.new("the gateway")
        @selector = NIO::Selector.new
        Thread.new { loop { connect(*@arrivals.pop) } }.name = "sidefetch dial"
        Thread.new { loop { move_bytes } }.name = "sidefetch relay"
      end

      # The block gives the browser's socket, and +request+ the text to send to a gateway. False if there is no room.
      def add(request)
        return false unless take_room

        browser = yield
        Tunnel.open_answer(browser)
        @arrivals << [browser, request, Clock.seconds]
        true
      end

      private

      def descriptors
        soft, hard = Process.getrlimit(:NOFILE)
        wanted = [hard, WANTED_DESCRIPTORS].min
        Process.setrlimit(:NOFILE, wanted, hard) if soft < wanted
        wanted
      rescue Errno::EINVAL, Errno::EPERM
        soft
      end

      def take_room
        @room.push(true, true)
      rescue ThreadError
        false
      end

      def connect(browser, request, arrived_at)
        sleep RETRY_SECONDS until Clock.seconds > arrived_at + HOLD_SECONDS || (gateway = dial(request))
        return give_up(browser) unless gateway

        @log.up
        # Only a failure tells a page that long-polls that the daemon was away, and may have forgotten its calls.
        return turn_away(browser, gateway) if request.long_poll? && @failed_at&.>=(arrived_at)

        @connected << Tunnel.new(browser, gateway)
        @selector.wakeup
      end

      def dial(request)
        url = Gateway.url(Sidefetch.config)
        socket = Socket.tcp(url.hostname, url.port, connect_timeout: CONNECT_SECONDS)
        socket.setsockopt(:TCP, :NODELAY, true)
        socket.write(request.text_for(url))
        socket
      rescue StandardError => e
        @failure = e.message
        @failed_at = Clock.seconds
        socket&.close
      end

      def give_up(browser)
        @log.down("browsers get no hints, and poll by the clock (#{@failure})")
        turn_away(browser)
      end

      def turn_away(browser, gateway = nil)
        Tunnel.hang_up(gateway) if gateway
        Tunnel.hang_up(browser, Tunnel::UNAVAILABLE)
        @room.pop
      end

      def move_bytes
        @selector.select&.each { |ready| finish(ready.value) unless ready.closed? || ready.value.pump(ready.io) }
        until @connected.empty?
          tunnel = @connected.pop
          tunnel.sockets.each { |socket| @selector.register(socket, :r).value = tunnel }
        end
      end

      def finish(tunnel)
        tunnel.sockets.each { |socket| @selector.deregister(socket) }
        tunnel.close
        @room.pop
      end
    end
  end
end
