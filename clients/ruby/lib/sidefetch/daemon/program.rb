# frozen_string_literal: true

module Sidefetch
  module Daemon
    # Finds the daemon's program: at SIDEFETCH_BIN, else in this gem, else on the PATH.
    module Program
      IN_GEM = File.expand_path("../../../libexec/sidefetch", __dir__)

      class << self
        def path(env = ENV)
          named = env["SIDEFETCH_BIN"].to_s
          return checked(File.expand_path(named)) unless named.empty?

          on_path = env["PATH"].to_s.split(File::PATH_SEPARATOR).map { |place| File.join(place, "sidefetch") }
          [IN_GEM, *on_path].find { |file| runs?(file) && !script?(file) } ||
            raise(ConfigurationError, "This sidefetch gem has no daemon inside, and none is on the PATH. Install the " \
                                      "gem that is built for #{RUBY_PLATFORM}, or set SIDEFETCH_BIN.")
        end

        private

        def checked(file) = runs?(file) ? file : raise(ConfigurationError, "SIDEFETCH_BIN is not a program: #{file}")

        def runs?(file) = File.file?(file) && File.executable?(file)

        # The gem's own command has the same name, and so have the shims that lead to it.
        def script?(file) = File.readable?(file) && File.binread(file, 2) == "#!"
      end
    end
  end
end
