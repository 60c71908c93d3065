# frozen_string_literal: true

module Sidefetch
  module Holes
    # Serves the browser script from the app's own origin, whichever asset pipeline the app has.
    module Script
      FILES = %w[vendor/sidefetch.js holes.js].freeze

      class << self
        def call(env)
          current = Rack::Request.new(env).GET["v"] == version
          [200, { "content-type" => "text/javascript; charset=utf-8",
                  "cache-control" => current ? "public, max-age=31536000, immutable" : "no-cache" }, [source]]
        end

        def version = @version ||= Digest::SHA256.hexdigest(source)[0, 12]

        private

        def source
          @source ||= FILES.map { |name| Engine.root.join("javascript", name).read(encoding: "UTF-8") }.join(";\n")
        end
      end
    end
  end
end
