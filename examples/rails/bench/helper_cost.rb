# frozen_string_literal: true

# Prints the milliseconds that one call of the helper takes in this app. bench/rails.mjs runs it.
require_relative "../config/environment"

SAMPLES = 1000

controller = PagesController.new
controller.set_request!(ActionDispatch::TestRequest.create)
controller.action_name = "speeds"
controller.set_response!(ActionDispatch::Response.new)
# The visitor is looked up once a page, so it is not part of a hole's cost.
controller.request.env["sidefetch.visitor"] = "benchmark"
view = controller.view_context

measure = lambda do |expected, &url|
  samples = Array.new(SAMPLES + 200) do
    target = url.call
    began = Sidefetch::Clock.seconds
    html = Sidefetch::Wait.new.during { view.sidefetch(target, partial: "pages/speed") { "Waiting" } }
    elapsed = Sidefetch::Clock.seconds - began
    html.include?(expected) ? elapsed * 1000 : abort("Expected #{expected} in #{html}")
  end
  samples = samples.last(SAMPLES).sort
  { median: samples[SAMPLES / 2], p99: samples[SAMPLES * 99 / 100] }
end

stored = Services.url("/slow", id: "stored")
Sidefetch.get(stored, wait: 20)
puts JSON.generate(hit: measure.call("Answered") { stored },
                   miss: measure.call("Waiting") { Services.url("/slow", id: SecureRandom.hex) })
