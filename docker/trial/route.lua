-- Sends each CT series to the node once no more of its images arrive.
function OnStableSeries(series, tags, metadata)
  if tags['Modality'] == 'CT' then
    RestApiPost('/modalities/pulmonode/store', DumpJson({Resources = {series}, Synchronous = false}))
  end
end
