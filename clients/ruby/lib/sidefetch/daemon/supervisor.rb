# frozen_string_literal: true

require "socket"

module Sidefetch
  module Daemon
    # Keeps one `sidefetch serve` running, from a thread that lasts until +stop+. Where several of an app's processes
    # each have a supervisor, one runs the daemon and the others wait to take over.
    class Supervisor
      FIRST_PAUSE = 0.1
      LONGEST_PAUSE = 5
      # A daemon that lasted this long was not stopped by its settings.
      STEADY_SECONDS = 10
      # Past this the daemon is left to finish alone, as it does when this process is killed.
      STOP_SECONDS = 8

      def initialize(program, env, address_file)
        @program = program
        @env = env
        @address_file = address_file
        @lock = Mutex.new
      end

      def start
        @address_file.open
        @owner = Process.pid
        @thread = Thread.new { @address_file.hold { supervise } }
        @thread.name = "sidefetch daemon"
        # Puma warns of threads that a fork will leave behind, which this one is meant to be.
        @thread.thread_variable_set(:fork_safe, true)
      end

      def stop
        return unless @owner == Process.pid

        running = @lock.synchronize do
          @stopping = true
          @pid && terminate
        end
        @thread.join(STOP_SECONDS) if running
        @thread.kill.join
      end

      private

      def supervise
        pause = FIRST_PAUSE
        loop do
          began = Clock.seconds
          ending = run
          break if @stopping

          pause = Clock.seconds - began < STEADY_SECONDS ? [pause * 2, LONGEST_PAUSE].min : FIRST_PAUSE
          Sidefetch.config.logger.error("Sidefetch: the daemon ended (#{ending}), and starts again in #{pause} s")
          sleep pause
        end
      end

      # The daemon stops at the end of its input, which comes however this process ends. It has a process group of its
      # own, so that Ctrl-C does not stop it under the requests that the server is still finishing.
      def run
        IO.pipe do |input, _held|
          @lock.synchronize { @pid = spawn(addressed, @program, "serve", in: input, pgroup: true) unless @stopping }
          Process.wait2(@pid).last if @pid
        end
      rescue SystemCallError => e
        # Puma may have collected the status first.
        e.is_a?(Errno::ECHILD) ? "its output says why" : e.message
      ensure
        @lock.synchronize { @pid = nil }
      end

      def addressed
        listen = Settings.trim(ENV.fetch("SIDEFETCH_LISTEN", ""))[/\S+/] || free_address
        @address_file.write("http://#{listen.sub(/\A0\.0\.0\.0:/, '127.0.0.1:').sub('[::]', '[::1]')}")
        @env.merge("SIDEFETCH_LISTEN" => listen)
      end

      def free_address = TCPServer.open("127.0.0.1", 0) { |server| server.local_address.inspect_sockaddr }

      def terminate
        Process.kill("TERM", @pid)
      rescue Errno::ESRCH
        nil
      end
    end
  end
end
